"""The script for `ray submit cluster.yaml train.py`. It takes the flags of `flappy train`."""

from distributed.launch import main

if __name__ == "__main__":
    main()
