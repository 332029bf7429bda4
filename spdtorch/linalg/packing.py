from spdtorch.linalg.coordinates import pack as pack
from spdtorch.linalg.coordinates import unpack as unpack
