# Memory that R's collector does not see, behind tensors and Arrow arrays.

# Has the core write the values of tensors that R has allocated. Each of
# `blanks` has the core's `id` for the values, the `tensors` that share their
# rows equally, and the `addresses` of those.
#
# With `later`, the core goes on writing in the background, and the tensors must
# not be used before `await_tensors(later)`. `later` is an environment that
# keeps their sources alive.
fill_tensors <- function(blanks, later = NULL) {
  own <- list(list(blanks, later))
  # Nothing that the core's threads use may be freed, even after an interrupt.
  the$filling <- c(the$filling, own)
  each <- function(name) lapply(blanks, .subset2, name)
  addresses <- each("addresses")
  going_on <- core_call(
    "fill", c(is.null(later), unlist(each("id")), lengths(addresses)),
    unlist(addresses)
  )
  the$filling <- if (going_on) own
}

# A finaliser may call this in the middle of a message, so it calls Python
# directly. That is possible because tensors are filled only when R is the host.
await_tensors <- function(later) {
  is_own <- function(filling) identical(filling[[2L]], later)
  if (any(vapply(the$filling, is_own, NA))) {
    the$finish_filling()
    the$filling <- Filter(Negate(is_own), the$filling)
  }
}

# Call this before allocating, so that a collection finds less in use.
note_unseen_memory <- function(bytes) {
  if (the$stranded_bytes >= 2^30) {
    gc(full = TRUE)
    the$stranded_bytes <- 0
  } else if (the$unseen_bytes >= 2^28) {
    gc(full = FALSE)
  }
  if (!the$unseen_bytes && bytes) {
    reg.finalizer(new.env(parent = emptyenv()), note_collection)
  }
  the$unseen_bytes <- the$unseen_bytes + bytes
  the$largest_bytes <- max(the$largest_bytes, bytes)
}

# Runs after each garbage collection. The batches in use, about two allocations,
# survive it and move to an older generation, which R collects one time in 20.
# They count as stranded until then. A full collection is 100 times slower, so
# it is forced only when much is stranded.
note_collection <- function(...) {
  in_use <- min(the$unseen_bytes, 2 * the$largest_bytes)
  the$stranded_bytes <- 0.95 * the$stranded_bytes + in_use
  the$unseen_bytes <- the$largest_bytes <- 0
}
