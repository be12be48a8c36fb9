from tablewatch import Kind, plugin


def classify(commit):
    # Delta cannot know that our nightly overwrite only sorts the rows. The job says so.
    if "job=resort" in commit.user_metadata:
        return plugin.Verdict(Kind.MAINTENANCE, "the nightly re-sort")
    return None


@plugin.hookimpl
def tablewatch_commit_classifier():
    return plugin.CommitClassifier("delta", classify)
