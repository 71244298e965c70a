# R torch's random generators. See `R/random.R`.

# `torch_manual_seed()` reseeds the GPUs too, so their states are kept as well.
capture_torch_rng <- function() {
  the$cuda <- the$cuda %||% torch::cuda_is_available()
  list(torch::torch_get_rng_state(), if (the$cuda) torch::cuda_get_rng_state())
}

restore_torch_rng <- function(state) {
  torch::torch_set_rng_state(state[[1L]])
  if (the$cuda) {
    torch::cuda_set_rng_state(state[[2L]])
  }
}

# Under this option R torch draws from a second generator, which seeding resets
# and nothing can put back. Gives the options to restore, if it changed any.
use_default_generator <- function() {
  if (isTRUE(getOption("torch.old_seed_behavior"))) {
    options(torch.old_seed_behavior = FALSE)
  }
}

seed_torch <- function(seed) torch::torch_manual_seed(seed)

# `n` whole numbers below `limit`. Without `advance`, the generator's next
# numbers stay as they were. Such draws must still differ from each other, so
# they are counted in the generator's note of its first seed: its numbers do not
# depend on that note, and `torch_manual_seed()` resets it.
draw_from_torch <- function(n, limit, advance) {
  before <- use_default_generator()
  on.exit(options(as.list(before)))
  bytes <- torch::buffer_from_torch_tensor(torch::torch_get_rng_state())
  drawn <- empty_tensor(n, "float64")$random_(0L, limit)
  places <- 256^(0:2)
  count <- sum(as.integer(bytes[6:8]) * places)
  if (!advance) {
    bytes[6:8] <- as.raw((count + 1) %/% places %% 256)
    torch::torch_set_rng_state(tensor_from_bytes(bytes, length(bytes), "uint8"))
  }
  numbers <- readBin(torch::buffer_from_torch_tensor(drawn), "double", n)
  (numbers + count) %% limit
}
