# Tensors as bytes, and datasets in `torch_save()`.

serialize_torch_pointer <- function(x) {
  if (inherits(x, "torch_dtype")) {
    return(list(type = type_name(x)))
  }
  if (inherits(x, "torch_device")) {
    return(list(device = as.character(x)))
  }
  list(
    bytes = tensor_bytes(x), shape = dim(x), type = type_name(x$dtype),
    grad = x$requires_grad, class = class(x)
  )
}

unserialize_torch_pointer <- function(saved) {
  load_torch()
  if (!is.null(saved$device)) {
    return(torch::torch_device(saved$device))
  }
  if (is.null(saved$bytes)) {
    return(torch_type(saved$type))
  }
  tensor <- tensor_from_bytes(saved$bytes, saved$shape, saved$type)
  if (saved$grad) {
    tensor$requires_grad_(TRUE)
  }
  class(tensor) <- saved$class
  tensor
}

# R torch saves an object and a flat list of tensors, and on loading hands the
# list to the object. So a stand-in is saved, which then turns into the dataset.
#' @exportS3Method torch::torch_save
torch_save.twinset_dataset <- function(obj, path, ...) { # nolint: object_name.
  torch::torch_save(new_stand_in(obj), path, ...)
  invisible(obj)
}

#' @exportS3Method torch::torch_save
torch_save.twinset_iterable <- torch_save.twinset_dataset # nolint: object_name.

new_stand_in <- function(dataset) {
  stand_in <- new.env(parent = emptyenv())
  # Saved files have the name `packed`.
  bytes <- serialize_value(dataset)
  stand_in$state <- list(packed = torch::torch_tensor(bytes))
  # These are saved too, so they must not hold the dataset.
  frame <- list2env(list(stand_in = stand_in), parent = topenv())
  stand_in$state_dict <- local(function() stand_in$state, frame)
  stand_in$load_state_dict <- local(envir = frame, function(x, ...) {
    become(stand_in, unserialize_value(tensor_bytes(x$packed)))
  })
  structure(stand_in, class = "dataset")
}

become <- function(target, object) {
  rm(list = names(target), envir = target)
  for (name in names(object)) {
    if (bindingIsActive(name, object)) {
      makeActiveBinding(name, activeBindingFunction(name, object), target)
    } else {
      assign(name, .subset2(object, name), target)
    }
  }
  class(target) <- class(object)
  env <- object$.__enclos_env__
  while (!is.null(env)) {
    env$self <- target
    env <- env$super$.__enclos_env__
  }
}
