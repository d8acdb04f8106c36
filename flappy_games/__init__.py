"""The games, each one `Game` object. Importing this package loads none of them."""
