"""The games. Importing this package loads none of them."""
