# The peer for lasso.py: glmnet's grouped multinomial path, and its ten-fold fit.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
pilot <- read.csv(arguments[1])
x <- as.matrix(pilot[, -1])
y <- factor(pilot[, 1])
processor_seconds <- function(call) sum(system.time(call)[c("user.self", "sys.self")])

if (arguments[2] == "path") {
  cat(processor_seconds(glmnet(x, y, family = "multinomial", type.multinomial = "grouped")))
} else {
  seconds <- processor_seconds(
    fit <- cv.glmnet(x, y, family = "multinomial", type.multinomial = "grouped",
                     foldid = (seq_len(nrow(x)) - 1) %% 10 + 1)
  )
  best <- which.min(fit$cvm)
  cat(seconds, fit$nzero[best], fit$lambda[best], fit$cvm[best])
}
