"""The trainings of `gradwatch demo`. They use gradwatch as any script would."""

PROJECT = "digits-demo"
TAG = "demo"
