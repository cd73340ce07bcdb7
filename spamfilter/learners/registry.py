"""The tabular learner classes, by command-line name."""

from spamfilter.learners.categorical import BruteForce, NaiveBayes
from spamfilter.learners.learner import Learner
from spamfilter.learners.neighbours import NearestNeighbours
from spamfilter.learners.network_learning import NetworkClassifier

LEARNERS: dict[str, type[Learner]] = {
    "naive-bayes": NaiveBayes,
    "brute-force": BruteForce,
    "knn": NearestNeighbours,
    "network": NetworkClassifier,
}
