"""The code of a registered model. MLflow stores this file in place of a pickle."""

import importlib.util
import sys

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class CrowdCounter(PythonModel):
    """A Counter behind MLflow's pyfunc interface."""

    def load_context(self, context: PythonModelContext) -> None:
        """Load the weights, with the installed cpnet or else the source that the model carries."""
        if importlib.util.find_spec("cpnet") is None:
            sys.path.append(context.artifacts["source"])
        import cpnet

        self.counter = cpnet.load(context.artifacts["weights"])

    def predict(self, context: PythonModelContext, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        """One row out per picture file in the column `image`."""
        import cpnet

        rows = []
        images = list(map(bytes, model_input["image"]))
        try:
            for result in self.counter.map(images) if len(images) > 1 else map(self.counter, images):
                rows.append((result.count, result.width, result.height, ",".join(result.flags)))
        except cpnet.UnreadableError as error:
            raise MlflowException.invalid_parameter_value(f"image {len(rows)}: {error}") from error
        return pd.DataFrame(rows, columns=["count", "width", "height", "flags"])


set_model(CrowdCounter())
