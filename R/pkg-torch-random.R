# R torch's random generators. See `R/random.R`.

# `the$torch_rng`: functions that get, set and seed their state. Seeding resets
# the GPUs too, so their states are kept as well.
torch_rng <- function(inner = asNamespace("torch")) {
  cuda <- torch::cuda_is_available()
  rng <- list(
    get = function() {
      list(torch::torch_get_rng_state(), if (cuda) torch::cuda_get_rng_state())
    },
    set = function(state) {
      torch::torch_set_rng_state(state[[1L]])
      if (cuda) torch::cuda_set_rng_state(state[[2L]])
    }
  )
  outer <- rng$get()
  before <- use_default_generator()
  on.exit({
    options(as.list(before))
    rng$set(outer)
  })
  seeded <- function(seed) {
    seed("7")
    on.exit(torch::torch_manual_seed(8L))
    torch::buffer_from_torch_tensor(torch::torch_get_rng_state())
  }
  rng$seed <- if_alike(
    inner$cpp_torch_manual_seed, torch::torch_manual_seed, seeded
  )
  rng
}

old_seeding <- "torch.old_seed_behavior"

# Under this option R torch draws from a second generator, which seeding resets
# and nothing can put back. Gives the options to restore, if it changed any.
use_default_generator <- function() {
  if (isTRUE(getOption(old_seeding))) {
    options(torch.old_seed_behavior = FALSE)
  }
}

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
