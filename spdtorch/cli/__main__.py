"""``python -m spdtorch.cli``, for an environment whose scripts are not on the path."""

from spdtorch.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
