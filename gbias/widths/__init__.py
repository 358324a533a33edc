"""How many copies of each irrep a model's layers need over a data set, and the cuts that keep those."""

from gbias.widths._cut import Cut, LayerCut
from gbias.widths._layer import LayerMoments, LayerSurvey
from gbias.widths._survey import Survey, check_survey, joined_surveys
from gbias.widths._surveyor import survey, survey_for_record, survey_options
from gbias.widths._sweep import Sweep, sweep
from gbias.widths.shrinking import Arguments, Shrinker, Shrunk, Task, copy_of, seconds, seeded, shrink
