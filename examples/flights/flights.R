library(twinset)

# Flights out of New York in 2013, from the nycflights13 package (Hadley
# Wickham, CC0; data of the US Bureau of Transportation Statistics). The task is
# to predict the arrival delay from what is known at take-off.
flights_dataset <- dataset(
  "flights_dataset",
  initialize = function(scale = 60) {
    flights <- nycflights13::flights
    known <- !is.na(flights$dep_delay) & !is.na(flights$arr_delay)
    flights <- flights[known, ]
    self$row <- which(known)
    self$x <- cbind(
      flights$dep_delay / scale,
      base::scale(flights[c("distance", "hour", "month")])
    )
    self$y <- flights$arr_delay / scale
  },
  .getbatch = function(i) {
    list(x = self$x[i, , drop = FALSE], y = self$y[i], row = self$row[i])
  },
  .length = function() length(self$y)
)
