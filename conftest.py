def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device to test on: cpu or cuda")
