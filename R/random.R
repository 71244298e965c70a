# Random numbers in users' R code follow from the seed of the batch.

# Runs `code` with the generators of R and R torch seeded, and restores them. A
# `keeper` environment saves where they stopped, for a call without a seed. This
# runs for every batch, so the usual case calls as few functions as it can.
with_rng <- function(seed, code, keeper = NULL) {
  if (is.null(seed) && is.null(keeper$rng)) {
    return(code)
  }
  outer <- .GlobalEnv$.Random.seed
  torch <- if (isNamespaceLoaded("torch")) the$torch_rng
  outer_torch <- if (!is.null(torch)) torch$get()
  was_loading <- the$loading
  the$loading <- TRUE
  before <- if (!is.null(getOption(old_seeding))) use_default_generator()
  on.exit({
    if (!is.null(before)) options(before)
    the$loading <- was_loading
    if (!is.null(keeper)) {
      keeper$rng <- capture_rng()
    }
    restore_random_seed(outer)
    if (!is.null(torch)) torch$set(outer_torch)
  })
  if (is.null(seed)) {
    restore_rng(keeper$rng)
  } else {
    set.seed(seed)
    if (!is.null(torch)) torch$seed(as.character(seed))
  }
  code
}

seed_rng <- function(seed) {
  set.seed(seed)
  if (isNamespaceLoaded("torch")) {
    the$torch_rng$seed(as.character(seed))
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

capture_rng <- function() {
  list(
    r = .GlobalEnv$.Random.seed,
    torch = if (isNamespaceLoaded("torch")) the$torch_rng$get()
  )
}

restore_rng <- function(state) {
  restore_random_seed(state$r)
  if (!is.null(state$torch)) {
    the$torch_rng$set(state$torch)
  }
}

restore_random_seed <- function(seed) {
  global <- .GlobalEnv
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
