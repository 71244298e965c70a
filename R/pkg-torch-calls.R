# `the$torch`: the calls to R torch that are made for every batch. Its methods
# take 5 to 30 microseconds to reach a C++ function that takes one. Those are
# not exported, so each is used only if it exists and does as the method does.
torch_calls <- function(inner = asNamespace("torch")) {
  samples <- list(
    empty_tensor(2:3, "float32")$requires_grad_(), empty_tensor(NULL, "int64")
  )
  on_samples <- function(f) lapply(samples, f)
  list(
    shape = if_alike(inner$cpp_tensor_dim, dim, on_samples),
    needs_grad = if_alike(
      inner$cpp_tensor_requires_grad, function(x) x$requires_grad, on_samples
    ),
    # That of the tensor's storage, as text.
    address = if_alike(
      function(x) inner$cpp_Storage_data_ptr(inner$cpp_Tensor_storage(x)),
      function(x) x$storage()$data_ptr(), on_samples
    )
  )
}

if_alike <- function(direct, public, probe) {
  found <- tryCatch(probe(direct), error = function(e) NULL)
  if (identical(found, probe(public))) direct else public
}
