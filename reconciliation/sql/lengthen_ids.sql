-- Which effect does each short id stand for?
UPDATE statement SET id = effect FROM effect_issues WHERE lower(id) = left(sha256(effect), 32)
