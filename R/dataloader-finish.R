# R's own work on a batch. The batches of a pass are nearly always alike, so one
# that is like the last gets only the checks that its values could fail. This
# runs for every batch, and each call of an R function in it shows.

# The function that makes a batch from an entry of a run of "work".
new_finisher <- function(loader, check = function(x) x$value) {
  output <- loader$output
  single <- is.null(loader$batch_size) && is.null(loader$.batch_sampler)
  # The last batch that got all checks, and its rows for each that was fetched.
  model <- times <- NULL
  # Its dataset if `is_plain_getbatch()`, what else the code of that shows, and
  # the sizes that have passed.
  plain <- views <- noisy <- sizes <- NULL
  finish <- function(expression) {
    rows <- evaluate_rows(expression)
    index <- rows$index
    if (single || is.null(index)) {
      return(check(finish_rows(rows, output, single)))
    }
    n <- length(index)
    shared <- is.null(rows$items)
    batch <- if (shared) rows$batch
    if (is.null(batch)) {
      batch <- batch_of(rows, check = FALSE)
    }
    value <- if (!is.null(model)) {
      like_model(batch, model, n * times, shared, output == "torch", index)
    }
    if (is.null(value)) {
      value <- check(finish_rows(rows, output, single, batch))
      model <<- if (identical(names(batch), names(value))) as_model(batch, n)
      times <<- if (!is.null(model)) first_rows(batch) / n
      quick <- !is.null(model) && expression[[1L]] == "fetch" && shared &&
        are_tensors(batch) && is_plain_getbatch(expression[[2L]])
      plain <<- if (quick) expression[[2L]]
      views <<- if (quick) view_fields(.subset2(plain, ".getbatch"))
      noisy <<- quick && adds_noise(.subset2(plain, ".getbatch"))
      sizes <<- NULL
    }
    # One row would be a view.
    if (!is.null(plain) && n > 1L && is_fetch_from(expression, plain)) {
      sizes <<- c(sizes, n)
    }
    value
  }
  function(work) {
    expression <- work[[1L]]
    if (!is.null(sizes) && is_fetch_from(expression, plain) &&
          any(sizes == length(expression[[3L]]))) {
      getbatch <- .subset2(plain, ".getbatch")
      index <- expression[[3L]]
      batch <- with_rng(if (noisy) work[[2L]], getbatch(index))
      if (are_tensors(batch)) {
        if (length(views)) {
          batch[views] <- clone_tensors(batch[views])
        }
        return(batch)
      }
    }
    # Items that R has read from an iterable need no more of a user's code.
    read <- expression[[1L]] == "held" && is.null(expression[[2L]]$by) &&
      !is.null(expression[[2L]]$items)
    if (read) finish(expression) else with_rng(work[[2L]], finish(expression))
  }
}

is_fetch_from <- function(expression, dataset) {
  expression[[1L]] == "fetch" && identical(expression[[2L]], dataset)
}

are_tensors <- function(values) {
  for (x in values) {
    if (!is_tensor(x)) {
      return(FALSE)
    }
  }
  TRUE
}

first_rows <- function(x) if (is.list(x)) first_rows(x[[1L]]) else row_count(x)

# A batch of `n` rows, with TRUE for each tensor and the sort of each vector.
# NULL if it holds anything else.
as_model <- function(x, n, path = NULL) {
  if (rlang::is_bare_list(x) && holds_fields(x, n, path)) {
    model <- lapply(x, as_model, n, "below")
    if (all(lengths(model))) model
  } else if (is.null(path)) {
    NULL
  } else if (is_tensor(x)) {
    if (!the$torch$needs_grad(x)) TRUE
  } else if (is.atomic(x) && !is_unknown(x)) {
    vector_sort(x)
  }
}

vector_sort <- function(x) {
  kept <- attributes(x)
  kept$dim <- NULL
  `attr<-`(typeof(x), "kept", kept)
}

# What `as_output()` gives, or NULL unless the batch has the fields and sorts of
# `model`, with `n` rows in each. Its schema is then that of the model.
like_model <- function(batch, model, n, shared, tensors, index, path = list()) {
  if (!is.list(batch) || length(batch) != length(model) ||
        !identical(attributes(batch), attributes(model))) {
    return(NULL)
  }
  for (k in seq_along(model)) {
    x <- batch[[k]]
    sort <- model[[k]]
    if (is.logical(sort)) {
      shape <- if (is_tensor(x)) the$torch$shape(x)
      x <- if (length(shape) && shape[[1L]] == n) {
        if (shared) torch::torch_clone(x) else x
      }
    } else if (is.list(sort)) {
      x <- like_model(
        x, sort, n, shared, tensors, index, c(path, field_keys(batch)[[k]])
      )
    } else {
      alike <- is.atomic(x) && NROW(x) == n && identical(vector_sort(x), sort)
      x <- if (alike) {
        as_output(x, tensors, shared, index, c(path, field_keys(batch)[[k]]))
      }
    }
    if (is.null(x)) {
      return(NULL)
    }
    batch[[k]] <- x
  }
  batch
}
