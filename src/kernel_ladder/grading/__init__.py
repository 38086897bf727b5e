"""Assignments, and marking a class by them. `course.grade_all` is the way in; docs/grading.md is the manual."""
