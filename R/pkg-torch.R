# Making and converting tensors. Code that needs R torch is here or in a file
# named like this one. Only the first three functions run without it.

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
empty_tensors <- function(n, shape, type) {
  the$cpu <- cpu <- the$cpu %||% torch::torch_device("cpu")
  dtype <- torch_type(type)
  if (!length(shape)) {
    return(list(torch::torch_scalar_tensor(0, dtype = dtype, device = cpu)))
  }
  # This method is four times as fast as `torch_empty()`, once it is looked up.
  the$new_empty <- the$new_empty %||% torch::torch_empty(0L)$new_empty
  lapply(rep(list(shape), n), the$new_empty, list(dtype = dtype, device = cpu))
}

empty_tensor <- function(shape, type) empty_tensors(1L, shape, type)[[1L]]

tensor_bytes <- function(x) {
  the$row_major <- the$row_major %||% torch::torch_contiguous_format()
  if (x$device$type != "cpu") {
    x <- x$cpu()
  }
  # R torch reads from the start of the storage, even for a view of its middle.
  torch::buffer_from_torch_tensor(torch::torch_clone(x, the$row_major))
}

tensor_from_bytes <- function(bytes, shape, type) {
  if (!length(bytes)) {
    return(empty_tensor(shape, type))
  }
  dtype <- torch_type(type)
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
  withCallingHandlers(
    torch::torch_stack(items),
    error = function(e) check_alike(items, index, path)
  )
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

cut_tensor <- function(x, sizes) clone_tensors(torch::torch_split(x, sizes))

own_tensor <- function(x) {
  if (the$torch$needs_grad(x)) x else torch::torch_clone(x)
}

clone_tensors <- function(tensors) lapply(tensors, torch::torch_clone)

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
