import pytest

from finalsay.scoring.loading import create_scorer
from finalsay.scoring.training.train import train_model
from finalsay.scoring.upload import model_file
from tests.support.models import make_loans_program, simulate_loans


@pytest.fixture(scope="session")
def trained():
    return train_model(make_loans_program(), *simulate_loans(3000))


@pytest.fixture(scope="session")
def model(trained):
    return create_scorer(trained.artifact, trained.layout)


@pytest.fixture
def read_in_process(monkeypatch):
    """Parse model files in this process, which saves half a second for each valid file."""
    monkeypatch.setattr(
        model_file, "_run_parser", lambda family, file, _: model_file.parse_and_encode(family, file)
    )
