class Dial:
    """A controller that answers, or raises, whatever it is set to."""

    def __init__(self, answer):
        self.answer = answer
        self.asked = []

    def desired_workers(self, stats):
        self.asked.append(stats)
        if isinstance(self.answer, BaseException):
            raise self.answer
        return self.answer
