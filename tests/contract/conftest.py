import pytest

pytest.register_assert_rewrite("contract.features")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes a second or so, where the others take milliseconds")
