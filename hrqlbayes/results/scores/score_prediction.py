from hrqlbayes.results.scores.prediction import predict

predict_scores = predict
