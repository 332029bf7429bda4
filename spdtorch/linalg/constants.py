from spdtorch.linalg.interop.tracing import constant as constant
