# luz would wrap a dataset in R torch's loader. Give it ours.

#' @exportS3Method luz::as_dataloader
as_dataloader.twinset_dataset <- function(x, ..., batch_size = 32) { # nolint
  dataloader(x, batch_size = batch_size, ...)
}

#' @exportS3Method luz::as_dataloader
as_dataloader.twinset_iterable <- function(x, ..., batch_size = 32, # nolint
                                           shuffle = FALSE) {
  # luz asks to shuffle by default, which an iterable cannot do.
  dataloader(x, batch_size = batch_size, ...)
}
