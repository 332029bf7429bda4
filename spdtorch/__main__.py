"""``python -m spdtorch``, for an environment whose scripts are not on the path."""

from spdtorch.cli.main import console

if __name__ == "__main__":
    console()
