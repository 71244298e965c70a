# Tensors whose memory the core reads, and tensors that it writes into.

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

# A tensor as the core can gather it, or NULL if only R torch can. The core
# reads its own memory where that is laid out plainly, and otherwise a copy.
# The recipe holds the result, and so changes whenever the tensor does.
lend_tensor <- function(x) {
  if (the$torch$needs_grad(x)) {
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
  structure(describe_tensor(x, the$torch$address(clone)), clone = clone)
}

# From so many bytes on, a batch is written to its own tensor. Finding that
# tensor's address takes as long as copying this much out of a block.
large_batch <- 2^17

# Unless the core is in another process, tensors are only allocated here, and
# `open_message()` has the core write into them. Several small batches come in
# one block, for `cut_block()`.
receive_tensors <- function(id, about) {
  load_torch()
  n <- as.integer(about[[1L]])
  bytes <- as.numeric(about[[4L]])
  note_unseen_memory(bytes)
  if (the$shares_memory && (n <= 1L || bytes >= n * large_batch)) {
    shape <- shape_of(about)
    if (n > 1L) {
      shape[[1L]] <- shape[[1L]] / n
    }
    tensors <- empty_tensors(max(1L, n), shape, about[[2L]])
    expect_values(id, tensors, vapply(tensors, the$torch$address, ""))
    return(if (n) as_cells(tensors) else tensors[[1L]])
  }
  key <- paste(about[1:3], collapse = " ")
  spare <- if (n) spare_blocks()
  block <- spare[[key]][[1L]] %||% new_block(about, n, key)
  if (n) {
    spare[[key]] <- if (length(spare[[key]]) > 1L) spare[[key]][-1L]
  }
  if (!is.null(block$address)) {
    expect_values(id, block$whole, block$address)
  }
  if (n) structure(block, class = "twinset_block") else block$whole
}

shape_of <- function(about) {
  as.numeric(strsplit(about[[3L]], " ", fixed = TRUE)[[1L]])
}

expect_values <- function(id, tensors, addresses) {
  blank <- list(id = id, tensors = tensors, addresses = addresses)
  the$unfilled <- c(the$unfilled, list(blank))
}

new_block <- function(about, n, key) {
  shape <- shape_of(about)
  sent <- length(about) > 4L
  whole <- if (sent) {
    tensor_from_bytes(jsonlite::base64_dec(about[[5L]]), shape, about[[2L]])
  } else {
    empty_tensor(shape, about[[2L]])
  }
  list(
    whole = whole, key = key,
    address = if (!sent) the$torch$address(whole),
    parts = if (n) torch::torch_split(whole, shape[[1L]] / n)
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
