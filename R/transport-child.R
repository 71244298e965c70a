# Python is the host, and this R is its child: see `transports/child.py`.

serve_parent <- function(socket) {
  the$host <- "parent"
  the$shares_memory <- FALSE
  the$exchange <- function(message) {
    send_frame(socket, "c", message)
    next_reply(socket)
  }
  worker <- as.integer(strsplit(Sys.getenv("TWINSET_SEAT"), " ")[[1L]])
  the$is_worker <- length(worker) > 0L
  if (the$is_worker) {
    # R torch's name for what a worker knows of itself.
    info <- list(id = worker[[1L]] + 1L, workers = worker[[2L]])
    list2env(list(.worker_info = info), globalenv())
  }
  next_reply(socket)
}

# Serves the parent's calls until a reply comes. An interrupt is meant for the
# work, and must not end this loop.
next_reply <- function(socket) {
  suspendInterrupts(repeat {
    frame <- receive_frame(socket)
    if (frame$kind == "r") {
      return(frame$body)
    }
    reply <- tryCatch(
      allowInterrupts(serve(frame$body)),
      interrupt = function(e) seal("error", report_for_python(e))
    )
    send_frame(socket, "r", reply)
  })
}

send_frame <- function(socket, kind, body) {
  size <- as.raw((length(body) + 1) %/% 256^(0:7) %% 256)
  suspendInterrupts(tryCatch(
    {
      despite_interrupts(function() writeBin(c(size, charToRaw(kind)), socket))
      writeBin(body, socket)
    },
    error = function(e) quit("no")
  ))
}

receive_frame <- function(socket) {
  header <- despite_interrupts(function() readBin(socket, "raw", 9L))
  if (length(header) < 9L) {
    quit("no")
  }
  size <- sum(as.integer(header[1:8]) * 256^(0:7)) - 1
  list(kind = rawToChar(header[[9L]]), body = readBin(socket, "raw", size))
}

# Waiting for a socket takes an interrupt even while they are suspended. It does
# so before any byte has moved, so a header can be tried again.
despite_interrupts <- function(transfer) {
  done <- NULL
  while (is.null(done)) {
    done <- tryCatch(list(transfer()), interrupt = function(e) NULL)
  }
  done[[1L]]
}
