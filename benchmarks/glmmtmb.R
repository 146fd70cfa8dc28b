# Rscript glmmtmb.R TABLE FORMULA REPEATS RESULT: glmmTMB's Laplace fit, timed after one untimed fit.
arguments <- commandArgs(trailingOnly = TRUE)
scores <- read.csv(arguments[1])
fit <- function() glmmTMB::glmmTMB(as.formula(arguments[2]), scores, family = glmmTMB::beta_family())
log_likelihood <- as.numeric(logLik(fit()))
seconds <- replicate(as.integer(arguments[3]), system.time(fit())[["elapsed"]])
runs <- sprintf('{"seconds": %f, "logLik": %f}', seconds, log_likelihood)
writeLines(paste0("[", paste(runs, collapse = ", "), "]"), arguments[4])
