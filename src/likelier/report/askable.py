"""What a report or a command may ask of a posterior, as of a fit. It imports nothing, so that help comes at once."""

OF_POSTERIORS = ["level", "derive", "at", "means", "means_of", "individual", "simulations"]
OF_POSTERIORS += ["check", "check_by", "check_statistic", "check_bins"]
