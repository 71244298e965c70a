# Random numbers in users' R code follow from the seed of the batch.

# Runs `code` with the generators of R and R torch seeded, and restores them. A
# `keeper` environment saves where they stopped, for a call without a seed.
with_rng <- function(seed, code, keeper = NULL) {
  if (is.null(seed) && is.null(keeper$rng)) {
    return(code)
  }
  has_torch <- isNamespaceLoaded("torch")
  outer <- capture_rng(has_torch)
  was_loading <- the$loading
  the$loading <- TRUE
  before <- use_default_generator()
  on.exit({
    if (!is.null(before)) options(before)
    the$loading <- was_loading
    if (!is.null(keeper)) {
      keeper$rng <- capture_rng()
    }
    restore_rng(outer)
  })
  if (is.null(seed)) {
    restore_rng(keeper$rng)
  } else {
    seed_rng(seed, has_torch)
  }
  code
}

seed_rng <- function(seed, has_torch = isNamespaceLoaded("torch")) {
  set.seed(seed)
  if (has_torch) {
    seed_torch(seed)
  }
}

# Like `core_call()`, for an operation that may run a user's Python code. While
# R loads a batch, that code's random numbers follow from the batch's seed.
# Those of an operation that `draws` always follow from R's generator.
core_run <- function(op, ..., draws = FALSE) {
  if (!isTRUE(the$loading) && !isTRUE(draws)) {
    return(core_call(op, ...))
  }
  core_call("seeded", sample.int(.Machine$integer.max, 1L), op, ...)
}

capture_rng <- function(has_torch = isNamespaceLoaded("torch")) {
  list(
    r = globalenv()$.Random.seed,
    torch = if (has_torch) capture_torch_rng()
  )
}

restore_rng <- function(state) {
  restore_random_seed(state$r)
  if (!is.null(state$torch)) {
    restore_torch_rng(state$torch)
  }
}

restore_random_seed <- function(seed) {
  global <- globalenv()
  if (!is.null(seed)) {
    global$.Random.seed <- seed
  } else if (!is.null(global$.Random.seed)) {
    rm(".Random.seed", envir = global)
  }
}

draw_seed <- function(output = "array", shuffles = TRUE) {
  halves <- if (output == "torch") {
    draw_from_torch(2L, 2^24, advance = shuffles)
  } else {
    sample.int(2^24, 2L, replace = TRUE) - 1
  }
  halves[[1L]] * 2^24 + halves[[2L]]
}

as_seed <- function(seed) {
  if (inherits(seed, "integer64")) {
    return(as.character(seed))
  }
  if (!is.null(seed) && !is_count(seed)) {
    abort_argument("{.arg seed} must be a whole number from 0 to 2^53.")
  }
  seed
}
