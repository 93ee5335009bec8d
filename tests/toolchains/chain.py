def burn_leaf():
    return sum(number * number for number in range(2000))


def burn_middle():
    return burn_leaf() + 1


print("ready", flush=True)
while True:
    burn_middle()
