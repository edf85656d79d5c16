import pytest

from sb3_ext.engine import compiler


@pytest.fixture
def interpreted(monkeypatch):
    """Run each traced graph as it is, which tests everything but the C++ compiler in a fraction of the time."""
    graphs = []

    def build(graph, inputs):
        graphs.append(graph)
        return lambda tensors: graph(*(tensor.detach() for tensor in tensors))

    monkeypatch.setattr(compiler, "build", build)
    return graphs
