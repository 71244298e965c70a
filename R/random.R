# Users' R code draws from a random stream that the core chooses for the batch.

# Runs `code` on the stream of `seed`, and puts the session's stream back. With
# a `keeper` environment, a later call without a seed goes on with the stream.
with_stream <- function(seed, code, keeper = NULL) {
  if (is.null(seed) && is.null(keeper$stream)) {
    return(code)
  }
  outer <- capture_stream()
  was_loading <- the$loading
  the$loading <- TRUE
  on.exit({
    the$loading <- was_loading
    if (!is.null(keeper)) {
      keeper$stream <- capture_stream()
    }
    restore_stream(outer)
  })
  if (is.null(seed)) {
    restore_stream(keeper$stream)
  } else {
    seed_stream(seed)
  }
  code
}

seed_stream <- function(seed) {
  set.seed(seed)
  if (isNamespaceLoaded("torch")) {
    seed_torch(seed)
  }
}

# Like `core_call()`, for an operation that may run a user's Python code. While
# R loads a batch, that code's random numbers follow from the batch's stream.
core_run <- function(op, ...) {
  if (!isTRUE(the$loading)) {
    return(core_call(op, ...))
  }
  core_call("seeded", sample.int(.Machine$integer.max, 1L), op, ...)
}

capture_stream <- function() {
  list(
    r = globalenv()$.Random.seed,
    torch = if (isNamespaceLoaded("torch")) torch_stream()
  )
}

restore_stream <- function(stream) {
  restore_random_seed(stream$r)
  if (!is.null(stream$torch)) {
    restore_torch_stream(stream$torch)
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

draw_seed <- function(output = "array") {
  halves <- if (output == "torch") {
    draw_from_torch(2L, 2^24)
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
