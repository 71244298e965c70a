# Sparse matrices of the Matrix package, whose rows the core makes dense.

is_sparse <- function(x) {
  isS4(x) && inherits(x, "sparseMatrix")
}

# Compressed rows, in which no entry is implied by symmetry or comes twice.
sparse_for_core <- function(x) {
  rows <- methods::as(methods::as(x, "generalMatrix"), "RsparseMatrix")
  pattern <- inherits(rows, "nsparseMatrix")
  structure(class = "twinset_sparse", list(
    starts = rows@p, columns = rows@j, width = ncol(rows),
    entries = if (pattern) rep(TRUE, length(rows@j)) else rows@x,
    names = colnames(rows)
  ))
}

dense_rows <- function(x, rows) {
  dense <- as.matrix(x[rows, , drop = FALSE])
  dimnames(dense) <- if (!is.null(colnames(x))) list(NULL, colnames(x))
  dense
}
