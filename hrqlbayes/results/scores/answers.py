"""The questions that a fit of scores answers. Each is a function in a module of its own."""

from hrqlbayes.results.scores.cost_effectiveness import cost_effectiveness
from hrqlbayes.results.scores.means import adjusted_means, changes, contrast
from hrqlbayes.results.scores.prediction import predict
from hrqlbayes.results.scores.qalys import qalys
from hrqlbayes.results.scores.tipping import tipping_point


class ScoreAnswers:
    predict = predict
    adjusted_means = adjusted_means
    contrast = contrast
    changes = changes
    qalys = qalys
    cost_effectiveness = cost_effectiveness
    tipping_point = tipping_point
