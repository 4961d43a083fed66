"""The statistics: functions from arrays to numbers. Nothing here touches a file or a model.

Terms used throughout: a *pair* is a query with an item. A *draw* is one sampled search. *Delta* is the treatment's mean
sDCG minus the control's, the *level* is the control's mean sDCG, and the *lift* is delta over the level. A *domain* is
a subpopulation, such as a segment. `rankings.py` defines a *match*, and `swaps.py` a *swap*.
"""
