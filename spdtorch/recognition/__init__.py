"""From recordings to labels. Users import its classes from `spdtorch.models`."""
