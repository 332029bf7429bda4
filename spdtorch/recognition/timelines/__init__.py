"""Long takes: cutting them into windows, finding the events in them, and doing both live."""
