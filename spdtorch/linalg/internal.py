"""What the other layers use of `linalg` beyond its public names. None of it is promised to users.

These are plain functions of tensors. Each works under autograd, vmap and compile and on any device, and picks its
own route, so a caller never has to ask how a tensor is being watched or where it lives.
"""

# ruff: noqa: F401

from spdtorch.linalg.autograd import differential, gram_evaluation
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import map_matrices
from spdtorch.linalg.conditioning import RESOLUTION, is_singular, require_semidefinite, with_ridge
from spdtorch.linalg.coordinates import packed_to_complex, packed_to_real
from spdtorch.linalg.euclidean import euclidean_distances, flat_pairs
from spdtorch.linalg.factors import (
    evaluate_pair,
    invert_symmetric,
    of_factor,
    ratio,
    scaling_in_eigenbasis,
    sorted_ratio,
)
from spdtorch.linalg.functions import per_matrix
from spdtorch.linalg.gram_eigenvalues import (
    extreme_eigenvalues,
    extreme_logs,
    relative_factor,
    squared_log_norm,
)
from spdtorch.linalg.implicit import conjugate_gradients, tied_to, with_derivatives, writable
from spdtorch.linalg.interop.hermitian import hermitian
from spdtorch.linalg.interop.state import refresh, store
from spdtorch.linalg.interop.torch_private import TorchBatchNorm, jit_script_for_import
from spdtorch.linalg.interop.tracing import operator, public, surely
from spdtorch.linalg.pairs import Estimate, Operand, all_pairs, in_chunks, matched_pairs, quick_or_exact, root
from spdtorch.linalg.procrustes import procrustes_gap, squared_procrustes_distance
from spdtorch.linalg.products import (
    cholesky,
    diagonal,
    factorise,
    frobenius,
    identity,
    in_like_units,
    inverse,
    invert_lower,
    log_determinant,
    log_determinants_of_sums,
    matmul,
    sandwich,
    squared_norm,
    symmetric_part,
    symmetrise,
    torch_matmul,
    weigh_lower,
)
from spdtorch.linalg.projection import project
from spdtorch.linalg.routes import Call
from spdtorch.linalg.semidefinite import (
    clearly_definite,
    definite_terms,
    distance_factor,
    factor_terms,
    semidefinite_terms,
    solve_lyapunov,
    transported,
)
from spdtorch.linalg.validation import (
    EPS,
    as_floats,
    as_matrices,
    broadcasts,
    cast,
    require,
    validated,
    without_overflow,
)
from spdtorch.linalg.weights import Weights, label_range
