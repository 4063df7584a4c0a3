import pytest

import lockstep


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def failure(capfd):
    def said_by(call, status):
        with pytest.raises(lockstep.Failed) as ending:
            call()
        said = capfd.readouterr().err
        assert ending.value.code == status, said
        return said

    return said_by
