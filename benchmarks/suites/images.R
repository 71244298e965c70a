# Images in R: a random resized crop to 224 and a flip, in batches of 64.
library(twinset)
source("timing.R")

folder <- system2(Sys.getenv("RETICULATE_PYTHON"), "photos.py", stdout = TRUE)

cpu_time <- function(loader, batches) {
  function() {
    next_batch <- coro::as_iterator(loader)
    used <- system.time(for (i in seq_len(batches)) next_batch())
    sum(used[c("user.self", "sys.self")]) / (64 * batches) * 1e6
  }
}

if (requireNamespace("torchvision", quietly = TRUE)) {
  torch::torch_set_num_threads(1)
  ours <- dataset_prepare_images(
    read_dataset(folder),
    size = 224, crop = "random_resized", flip = 0.5, mean = 0, std = 1,
    threads = 1
  )
  theirs <- torchvision::image_folder_dataset(folder, function(image) {
    image |>
      torchvision::transform_to_tensor() |>
      torchvision::transform_random_resized_crop(c(224, 224)) |>
      torchvision::transform_random_horizontal_flip()
  })
  actions <- list(
    twinset = cpu_time(dataloader(ours, 64, shuffle = TRUE), 16),
    "R torchvision" = cpu_time(torch::dataloader(theirs, 64, TRUE), 2),
    bare = function() {
      reticulate::import_from_path("photos")$decoding_time(folder)
    }
  )
  medians(actions, 1)
  report(
    "R, JPEGs of 500 pixels to float tensors", "µs of CPU an image",
    medians(actions, 5), list("R torchvision", "twinset", ">=", 12)
  )
}
