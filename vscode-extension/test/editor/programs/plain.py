import sys

numbers = [1, 2, 3]
total = sum(numbers)
print("torch imported:", "torch" in sys.modules)  # stop
