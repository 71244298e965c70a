# Everything that needs R torch. `is_tensor()` and `default_output()` are the
# only functions here that run without it.

is_tensor <- function(x) {
  # A dataset may be called "torch_tensor", but it is not a pointer.
  typeof(x) == "externalptr" && inherits(x, "torch_tensor")
}

is_torch_pointer <- function(x) {
  typeof(x) == "externalptr" &&
    inherits(x, c("torch_tensor", "torch_dtype", "torch_device"))
}

# `system.file()` finds R torch without loading it, which could break PyTorch.
default_output <- function() {
  usable <- the$host != "embedded" &&
    (isNamespaceLoaded("torch") || nzchar(system.file(package = "torch")))
  if (usable) "torch" else "array"
}

load_torch <- function() {
  if (!requireNamespace("torch", quietly = TRUE)) {
    abort_argument(c(
      "Tensors need R torch.",
      i = 'Run {.code install.packages("torch")}, or use `output = "array"`.'
    ))
  }
}

# numpy's names for the types that both have, by R torch's names.
numpy_types <- c(
  Float = "float32", Double = "float64", Half = "float16", Byte = "uint8",
  Char = "int8", Short = "int16", Int = "int32", Long = "int64", Bool = "bool",
  ComplexFloat = "complex64", ComplexDouble = "complex128"
)

torch_type <- function(name) {
  if (is.null(the$torch_types[[name]])) {
    constructor <- switch(name,
      complex64 = "cfloat",
      complex128 = "cdouble",
      tolower(name)
    )
    the$torch_types[[name]] <-
      getExportedValue("torch", paste0("torch_", constructor))()
  }
  the$torch_types[[name]]
}

type_name <- function(dtype) {
  name <- as.character(dtype)
  if (name %in% names(numpy_types)) numpy_types[[name]] else name
}

default_torch_type <- function() {
  type_name(torch::torch_get_default_dtype())
}

set_default_torch_type <- function(name) {
  torch::torch_set_default_dtype(torch_type(name))
}

# On the CPU, whatever the default device is.
empty_tensor <- function(shape, dtype) {
  the$cpu <- the$cpu %||% torch::torch_device("cpu")
  if (!length(shape)) {
    return(torch::torch_scalar_tensor(0, dtype = dtype, device = the$cpu))
  }
  torch::torch_empty(shape, dtype = dtype, device = the$cpu)
}

tensor_bytes <- function(x) {
  the$row_major <- the$row_major %||% torch::torch_contiguous_format()
  if (x$device$type != "cpu") {
    x <- x$cpu()
  }
  # R torch reads from the start of the storage, even for a view of its middle.
  torch::buffer_from_torch_tensor(torch::torch_clone(x, the$row_major))
}

tensor_from_bytes <- function(bytes, shape, type) {
  dtype <- torch_type(type)
  if (!length(bytes)) {
    return(empty_tensor(shape, dtype))
  }
  # The tensor over the buffer does not own its memory, so clone it.
  torch::local_device("cpu")
  flat <- torch::torch_tensor_from_buffer(bytes, max(1, prod(shape)), dtype)
  flat$clone()$reshape(as.list(shape))
}

describe_tensor <- function(x, data) {
  shape <- dim(x)
  structure(
    list(
      dtype = type_name(x$dtype), shape = shape, rows = c(shape, 0L)[[1L]],
      data = data
    ),
    class = "twinset_tensor"
  )
}

tensor_for_python <- function(x) {
  if (!type_name(x$dtype) %in% numpy_types) {
    x <- x$to(dtype = torch_type("float32"))
  }
  describe_tensor(x, tensor_bytes(x))
}

# An environment that stays the same until the tensor `x` is written to or is
# given other memory, as by `$set_data()`. It holds the storage of `x`.
tensor_revision <- function(x) {
  key <- rlang::obj_address(x)
  known <- the$tensor_revisions[[key]]
  revision <- if (!is.null(known)) rlang::wref_key(known)
  if (is.null(revision) || !identical(revision$look(), revision$about)) {
    look <- new_tensor_look(x)
    revision <- rlang::new_environment(list(look = look, about = look()))
    the$tensor_revisions[[key]] <- rlang::new_weakref(revision)
  }
  revision
}

# A function whose result changes when `x` does. It runs before every epoch, so
# the methods are looked up once: that costs more than calling them.
new_tensor_look <- function(x) {
  version <- x$`_version`
  if (x$is_sparse() || x$device$type == "meta") {
    return(function() list(version(), type_name(x$dtype), dim(x)))
  }
  alias <- x$detach()
  address <- x$storage()$data_ptr
  is_set_to <- x$is_set_to
  function() list(version(), is_set_to(alias), address())
}

tensor_version <- function(x) x$`_version`()

# A tensor as the core can gather it, or NULL if only R torch can. The core
# reads its own memory where that is laid out plainly, and otherwise a copy.
# The recipe holds the result, and so changes whenever the tensor does.
lend_tensor <- function(x) {
  if (x$requires_grad) {
    return(NULL)
  }
  revision <- tensor_revision(x)
  if (is.null(revision$lent)) {
    known <- type_name(x$dtype) %in% numpy_types && x$device$type == "cpu"
    if (!known || x$is_sparse()) {
      return(NULL)
    }
    revision$lent <- if (is_readable_in_place(x)) describe_clone(x) else x
  }
  structure(as_leaf(revision$lent), revision = revision)
}

is_readable_in_place <- function(x) {
  the$host == "r" && x$numel() > 0 && x$is_contiguous() && !x$is_complex() &&
    x$is_set_to(x$as_strided(dim(x), x$stride(), 0L))
}

# `$resize_()` frees memory even if its storage is held, so the core reads a
# copy-on-write clone: the next write moves `x` and leaves the clone in place.
# Memory that torch does not own can be neither cloned in this way nor resized.
describe_clone <- function(x) {
  clone <- tryCatch(x$`_lazy_clone`(), error = function(e) x$detach())
  structure(describe_tensor(x, clone$storage()$data_ptr()), clone = clone)
}

# Unless the core is in another process, the tensor is only allocated here, and
# `open_message()` has the core write into it. Several batches come in one
# block, for `cut_block()`.
receive_tensors <- function(id, about) {
  load_torch()
  n <- as.integer(about[[1L]])
  note_unseen_memory(as.numeric(about[[4L]]))
  key <- paste(about[1:3], collapse = " ")
  spare <- if (n) spare_blocks()
  block <- spare[[key]][[1L]] %||% new_block(about, n, key)
  if (n) {
    spare[[key]] <- if (length(spare[[key]]) > 1L) spare[[key]][-1L]
  }
  if (!is.null(block$address)) {
    blank <- list(id = id, tensor = block$whole, address = block$address)
    the$unfilled <- c(the$unfilled, list(blank))
  }
  if (n) structure(block, class = "twinset_block") else block$whole
}

new_block <- function(about, n, key) {
  shape <- as.numeric(strsplit(about[[3L]], " ", fixed = TRUE)[[1L]])
  sent <- length(about) > 4L
  whole <- if (sent) {
    tensor_from_bytes(jsonlite::base64_dec(about[[5L]]), shape, about[[2L]])
  } else {
    empty_tensor(shape, torch_type(about[[2L]]))
  }
  list(
    whole = whole, key = key,
    address = if (!sent) whole$storage()$data_ptr(),
    parts = if (n) whole$split(shape[[1L]] / n)
  )
}

# The batches of a block that has been written, as copies. Views would share an
# autograd version counter, and `torch_save()` would save the first for each.
# The block can then be written again.
cut_block <- function(block) {
  block <- unclass(block)
  batches <- clone_tensors(block$parts)
  if (!is.null(block$address)) {
    spare <- spare_blocks()
    spare[[block$key]] <- c(list(block), spare[[block$key]])
  }
  batches
}

# Lists of blocks, by their type and shape. They last while a pass holds them.
spare_blocks <- function() {
  spare <- if (!is.null(the$spare_blocks)) rlang::wref_key(the$spare_blocks)
  if (is.null(spare)) {
    spare <- new.env(parent = emptyenv())
    the$spare_blocks <- rlang::new_weakref(spare)
  }
  spare
}

# An R vector as R torch converts it, or an error if that would change a value.
as_tensor <- function(x, index, path) {
  if (is.factor(x)) {
    x <- structure(as.integer(x), dim = dim(x))
  }
  if (is.object(x) && is_plain_numbers(x)) {
    x <- structure(as.vector(x), dim = dim(x))
  }
  wide <- inherits(x, "integer64")
  if (is.null(x) || is.character(x) || (is.object(x) && !wide)) {
    return(x)
  }
  row_of <- function(flags) {
    row <- (which(flags)[[1L]] - 1L) %% NROW(x) + 1L
    index[[min(row, length(index))]]
  }
  if (is.double(x) && !wide) {
    check_float32(x, path, row_of)
  } else if (!is.complex(x) && anyNA(x)) {
    abort_data(
      paste(
        "{field} is missing in row {row}, and a tensor of {type} values has no",
        "missing value. Use {drop} or {fill}."
      ),
      field = path, row = row_of(is.na(x)), type = typeof(x),
      drop = "drop_missing", fill = "fill_missing"
    )
  }
  tensor <- torch::torch_tensor(x)
  # Without a change of type, the tensor may still point into the R vector.
  if (wide || is.raw(x)) tensor$clone() else tensor
}

check_float32 <- function(x, path, row_of) {
  limit <- 3.4028235677973366e38
  # The sum of squares is the quickest way to rule out a value that large.
  if (!isTRUE(crossprod(c(x))[[1L]] < limit^2)) {
    large <- is.finite(x) & abs(x) >= limit
    if (any(large)) {
      abort_data(
        "{field} holds {value} in row {row}, which float32 cannot hold.",
        field = path, value = format(x[large][[1L]]), row = row_of(large)
      )
    }
  }
}

stack_tensors <- function(items, index, path) {
  tryCatch(torch::torch_stack(items), error = function(e) {
    check_alike(items, index, path)
    stop(e)
  })
}

bind_tensors <- function(parts) torch::torch_cat(parts)

tensor_rows <- function(x, rows) {
  rows <- as.integer(rows)
  if (length(rows) > 1L) {
    return(x[rows, .., drop = FALSE])
  }
  # For one row or none, R torch gives a view.
  torch::torch_clone(
    if (length(rows)) x[rows, .., drop = FALSE] else x$narrow(1L, 1L, 0L)
  )
}

tensor_row <- function(x, row) {
  torch::torch_clone(x[row, ..])
}

own_tensor <- function(x) if (x$requires_grad) x else torch::torch_clone(x)

clone_tensors <- function(tensors) lapply(tensors, torch::torch_clone)

needs_grad <- function(x) x$requires_grad

copy_tensor <- function(x) x$detach()$clone()$requires_grad_(x$requires_grad)

tensor_like <- function(x, model) torch::torch_tensor(x, dtype = model$dtype)

# Without R torch, a stored tensor is an array.
restore_tensor <- function(x, type) {
  if (!isNamespaceLoaded("torch") || !type %in% c(numpy_types, "BFloat16")) {
    return(x)
  }
  dtype <- torch_type(type)
  if (is_tensor(x)) {
    return(x$to(dtype = dtype))
  }
  torch::torch_tensor(x, dtype = dtype, device = the$cpu)
}

can_pin <- function() torch::cuda_is_available()

pin_tensors <- function(x) {
  if (rlang::is_bare_list(x)) {
    x[] <- lapply(x, pin_tensors)
  }
  if (is_tensor(x)) x$pin_memory(torch::torch_device("cuda")) else x
}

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
  drawn <- empty_tensor(n, torch_type("float64"))$random_(0L, limit)
  places <- 256^(0:2)
  count <- sum(as.integer(bytes[6:8]) * places)
  if (!advance) {
    bytes[6:8] <- as.raw((count + 1) %/% places %% 256)
    torch::torch_set_rng_state(tensor_from_bytes(bytes, length(bytes), "uint8"))
  }
  numbers <- readBin(torch::buffer_from_torch_tensor(drawn), "double", n)
  (numbers + count) %% limit
}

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

on_device <- function(x, device) {
  if (rlang::is_bare_list(x)) {
    x[] <- lapply(x, on_device, device)
  }
  if (is_tensor(x)) x$to(device = device) else x
}

gradient_of <- function(parameter) {
  if (!torch::is_undefined_tensor(parameter$grad)) parameter$grad
}

set_gradient <- function(parameter, gradient) {
  if (!is.null(gradient)) {
    parameter$set_grad_(gradient)
  }
}
