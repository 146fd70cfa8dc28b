# Rscript mmrm.R TABLE WORK REPEATS RESULT: R's mmrm with the baseline as a covariate, after one untimed fit.
# "reml" times a fit with Kenward-Roger errors. A number times that many of a jackknife's fits, scaled to all.
suppressMessages(library(mmrm))
arguments <- commandArgs(trailingOnly = TRUE)
scores <- read.csv(arguments[1], colClasses = c(subject = "factor", arm = "factor"))
scores <- na.omit(subset(scores, time > 0))
scores$visit <- factor(scores$time)
model <- score ~ base * visit + arm * visit + us(visit | subject)
fit <- function() mmrm(model, scores, method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")
invisible(fit())
people <- unique(scores$subject)
if (arguments[2] == "reml") {
  seconds <- replicate(as.integer(arguments[3]), system.time(fit())[["elapsed"]])
} else {
  some <- head(people, as.integer(arguments[2]))
  refit <- function(rows) fit_mmrm(model, rows, weights = rep(1, nrow(rows)))
  elapsed <- system.time(for (one in some) refit(subset(scores, subject != one)))
  seconds <- elapsed[["elapsed"]] / length(some) * (length(people) + 1)
}
runs <- sprintf('{"seconds": %f}', seconds)
writeLines(paste0("[", paste(runs, collapse = ", "), "]"), arguments[4])
