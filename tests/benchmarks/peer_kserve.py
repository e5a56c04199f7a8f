"""Serve a probability and six factors with KServe, without authentication, validation or logging.

PEER_PYTHON peer_kserve.py MODEL PORT
"""

import logging
import sys
import warnings
from importlib.metadata import version

model_file, port = sys.argv[1], int(sys.argv[2])
del sys.argv[1:]  # KServe reads the command line when it is imported.

import kserve  # noqa: E402
import numpy as np  # noqa: E402
import uvicorn  # noqa: E402
import xgboost  # noqa: E402


class ExplainedModel(kserve.Model):
    def __init__(self):
        super().__init__("bench")
        self.booster = xgboost.Booster({"nthread": 1}, model_file=model_file)
        self.names = self.booster.feature_names
        self.ready = True

    async def predict(self, payload, headers=None):
        features = payload["instances"][0]
        row = np.array([[features[name] for name in self.names]], np.float32)
        # The contributions sum to the margin, so one call also gives the probability.
        matrix = xgboost.DMatrix(row, nthread=1)
        contributions = self.booster.predict(matrix, pred_contribs=True, validate_features=False)[0]
        factors = {
            self.names[index]: float(contributions[index])
            for index in np.argsort(-contributions[:-1])[:6]
        }
        probability = float(1 / (1 + np.exp(-contributions.sum())))
        return {"predictions": [{"probability": probability, "factors": factors}]}


class LoopbackConfig(uvicorn.Config):
    """Binds to loopback, because KServe has no setting for its host."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options | {"host": "127.0.0.1"})


if __name__ == "__main__":
    print(f"KServe {version('kserve')}, XGBoost {xgboost.__version__}", flush=True)
    uvicorn.Config = LoopbackConfig
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    server = kserve.ModelServer(port, enable_grpc=False, enable_latency_logging=False)
    server.start([ExplainedModel()])
