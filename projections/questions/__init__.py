"""An auditor's questions: any id's story, the history, named reports and free SQL."""
