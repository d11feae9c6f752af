"""Running a call's Python while its operators wait on a tape."""
