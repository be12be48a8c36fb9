import json

from tablewatch import Kind, TableNotFoundError, plugin


class JournalReader(plugin.HistoryReader):
    def __init__(self, table):
        self.storage = table.storage

    def read(self, since):
        numbers = sorted(int(file.name) for file in self.storage.files("_journal"))
        if not numbers:
            raise TableNotFoundError("its journal is missing or empty", "Check the path.")
        head = self.commit(numbers[-1]).position
        found = None
        if since and since.table_id == head.table_id and int(since.version) >= numbers[0] - 1:
            found, numbers = since, [each for each in numbers if each > int(since.version)]
        commits = plugin.LazyCommits(len(numbers), lambda index: self.commit(numbers[index]))
        return plugin.History(head, commits, found)

    def commit(self, number):
        entry = json.loads(self.storage.read(f"_journal/{number}"))
        return plugin.Commit(plugin.Position(entry["table"], str(number)), entry["operation"])


def classify(commit):
    if commit.operation == "compact":
        return plugin.Verdict(Kind.MAINTENANCE, "files rewritten, same rows")
    return None


@plugin.hookimpl
def tablewatch_history_reader():
    return plugin.Format("journal", JournalReader, lambda folder: folder.has_folder("_journal"))


@plugin.hookimpl
def tablewatch_commit_classifier():
    return plugin.CommitClassifier("journal", classify)
