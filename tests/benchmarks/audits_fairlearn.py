"""The Fairlearn side of audits.py. It runs in Fairlearn's environment and prints CPU seconds."""

import sys
import time

import pandas as pd
from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate, selection_rate
from sklearn.metrics import accuracy_score, precision_score

rows = pd.read_csv(sys.argv[1])
start = time.process_time()
MetricFrame(
    metrics={
        "selection_rate": selection_rate,
        "accuracy": accuracy_score,
        "false_positive_rate": false_positive_rate,
        "false_negative_rate": false_negative_rate,
        "precision": precision_score,
    },
    y_true=rows["outcome"].astype(int),
    y_pred=rows["final_level"],
    sensitive_features=rows["region"],
    n_boot=int(sys.argv[2]),
    ci_quantiles=[0.025, 0.975],
    random_state=0,
)
print(time.process_time() - start)
