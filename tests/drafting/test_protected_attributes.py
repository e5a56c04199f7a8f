"""Protected attributes under their names in the bundled languages."""

import pytest

from finalsay.drafting.protected_attributes import is_group_name, is_sensitive


@pytest.mark.parametrize(
    "name", ["SEXO", "género", "cod_nacionalidade", "Nationalité", "Staatsangehörigkeit"]
)
def test_group_names_are_recognized(name):
    assert is_group_name(name)


@pytest.mark.parametrize("name", ["idade", "edad", "Âge", "Alter", "estado_civil"])
def test_age_and_marital_status_are_sensitive_but_remain_inputs(name):
    assert is_sensitive(name, ()) and not is_group_name(name)


def test_values_reveal_an_attribute_with_a_neutral_name():
    assert is_sensitive("v1", ["Männlich", "weiblich"])
    assert not is_sensitive("salário", ["alto", "baixo"])
