"""How many copies of each irrep a model's layers need over a data set, and the cuts that keep those."""

from gbias.surveys._cut import Cut, LayerCut
from gbias.surveys._layer import LayerSurvey
from gbias.surveys._survey import Survey, check_survey
from gbias.surveys._surveyor import Surveyor, Tally, survey_options
