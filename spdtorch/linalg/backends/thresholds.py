"""Every speed threshold of the library, each with its reason.

Each chooses between routes that are equally right, so a wrong value costs time and never accuracy. Those of the CPU
were measured on a two-core machine with AVX-512, and none of the GPU's has been timed on a card. An *order* is the n
of an n x n matrix.
"""

# Batches and threads

CHUNK_BYTES = 2**21  # of input in a chunk: its temporaries then stay in the processor's cache
SMALL_BATCH_BYTES = 4 * CHUNK_BYTES  # up to here a batch runs whole, and each kernel shares it among threads
LEAST_CHUNK = 16  # the CPU's eigensolver needs this many matrices to fill its SIMD lanes
SERIAL_ENTRIES = 2**20  # on inputs this small torch's own threads gain little, and get in the kernels' way
THREAD_WORK = 2**21  # for less `batching.work`, waking a thread of the pool costs more than it saves
KERNEL_THREAD_COST = 2**23  # nor for a smaller share of a kernel's cost: this is about 0.1 ms
EIGEN_PRODUCTS = 20  # the eigensolver costs as much as so many products
TILED_PRODUCT = 2**25  # multiplications; a smaller product is done before the pool's threads wake
LEAST_TILE, TILE = 32, 384  # a table's tile: large enough to repay its calls, and small enough for the cache

# Which of the CPU's kernels

KERNEL_ORDER = 512  # a larger matrix does not fit the cache, and LAPACK's blocked algorithms win
BLOCKED_ORDER = 1200  # above it they win even in a batch that could give each thread a matrix of its own
LANE_ORDER = 40  # up to here, one matrix in each SIMD lane wins: a group stays near the first-level cache
LANE_DETERMINANT_ORDER = 16  # for determinants of sums only below here, since their entries are gathered
TRIDIAGONAL_ORDER = 25  # from here, a function of a matrix is quicker without its eigenvectors
TRIDIAGONAL_POWER_ORDER = 200  # for `powm` from here, where it repays the rules that each new exponent needs
REFLECTOR_BLOCK = 96  # so many at once keep BLAS near its peak, and add few operations
UNPACKED_ORDER = 64  # up to here, packing the factors does not pay for one product
UNPACKED_CHAIN_ORDER = 128  # nor for several, whose intermediate results then stay in the cache
PRODUCT_ROWS = 512  # a taller product is left to BLAS, which blocks it for the cache
SHORT_VECTOR, FEW_DIFFERENCES = 100, 2**20  # up to either, distances by differences beat a matrix product

# Functions and their derivatives

PRODUCT_FUNCTION_ENTRIES = 2**13  # for fewer, a backward pass in Python costs more than the kernels save
PRODUCT_SHARED_RATIO = 4  # a shared factor gets a gradient for each of the batch, so is at most so large
RECTIFY_TRIAL_ORDER = 24  # from here a Cholesky factorisation costs under a tenth of a decomposition
KEPT_TABLE_ORDER = 256  # a table of indices takes up to 1 MB here; of larger ones only the latest is kept

# Geometry

NEWTON_POLAR_SPAN = 100  # pivots that span more suggest a product too ill-conditioned for one decomposition
NEWTON_ORDER = 32  # above it, a logarithm without eigenvectors is so quick that a mean skips its Hessian
PAIRS_WORTH_A_PRODUCT = 2**10  # from so many pairs in each of a batch of flat tables, a product beats a list

# The GPU

PRODUCTS_A_WAIT = 3  # conjugate gradients ask whether they are done after so many, since asking is a wait
TRITON_ORDER = 32  # a larger matrix does not fit a Triton program's registers
ELEMENTWISE_ORDER = 4  # up to here, a few elementwise Jacobi sweeps can replace cuSOLVER
ELEMENTWISE_BATCH = 4096  # which they do for more matrices than this, whose workspace would take gigabytes
WORTH_TIMING = 10**8  # a call with less `batching.work`, about 20 ms of a CPU, does not repay a timing race
TIMED_SHARE = 16  # a race runs four times on one part in so many of the batch, and so adds a quarter, once
SHORT_BATCH = 256  # up to so many matrices are bound by launches and more by arithmetic, so each has a trial
